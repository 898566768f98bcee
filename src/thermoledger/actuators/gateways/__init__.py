"""The gateways that must be told of heat: Dynamo, SMG and vllm-router."""
