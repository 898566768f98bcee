# litellm --config config.yaml
model_list:
  - model_name: my-model
    litellm_params: {model: hosted_vllm/my-model, api_base: "http://127.0.0.1:8001/v1"}
  - model_name: my-model
    litellm_params: {model: hosted_vllm/my-model, api_base: "http://127.0.0.1:8002/v1"}

litellm_settings:
  callbacks: [heat.heat_filter]
