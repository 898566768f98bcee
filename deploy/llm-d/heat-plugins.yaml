# llm-d's endpoint picker, with its chart's three default scorers and one for heat.
#
# NOT RUN: this was only checked against the source of llm-d-router v0.10.0.
#
# In that project's chart, put this file under router.epp.pluginsCustomConfig, name it in
# router.epp.pluginsConfigFile, and set router.epp.flags.allow-experimental-plugins to true.
# Every model server needs the gate, with THERMOLEDGER_HEAT_LEDGER set: one that lacks the gauge
# scores as the hottest.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
  - type: metrics-data-source
  - type: core-metrics-extractor
    parameters:
      # An entry replaces the built-in one of its name, so it repeats that one's metrics.
      engineConfigs:
        - name: vllm
          queuedRequestsSpec: vllm:num_requests_waiting
          runningRequestsSpec: vllm:num_requests_running
          kvUsageSpec: vllm:kv_cache_usage_perc
          loraSpec: vllm:lora_requests_info
          cacheInfoSpec: vllm:cache_config_info
          customMetrics:
            - {attributeKey: thermoledger/heat-cost, metricSpec: thermoledger_heat_cost}
        - name: sglang
          queuedRequestsSpec: sglang:num_queue_reqs
          runningRequestsSpec: sglang:num_running_reqs
          kvUsageSpec: sglang:token_usage
          cacheInfoSpec: sglang:cache_config_info
          cacheBlockSizeLabelName: page_size
          cacheNumBlocksLabelName: num_pages
          customMetrics:
            - {attributeKey: thermoledger/heat-cost, metricSpec: thermoledger_heat_cost}
  - type: queue-scorer
  - type: kv-cache-utilization-scorer
  - type: prefix-cache-scorer
  # A scorer and no filter: a filter could leave one pod with all of the traffic.
  - type: endpoint-attribute-scorer
    name: heat-scorer
    parameters:
      attributeKey: thermoledger/heat-cost
      algorithm:
        type: linear_lower_is_better
        normalization:
          # The default range would stretch any spread, however small, over the whole scale.
          fixedRange: {min: 0, max: 1}
  - type: max-score-picker
dataLayer:
  sources:
    - pluginRef: metrics-data-source
      extractors:
        - pluginRef: core-metrics-extractor
schedulingProfiles:
  - name: default
    plugins:
      - {pluginRef: queue-scorer, weight: 2}
      - {pluginRef: kv-cache-utilization-scorer, weight: 2}
      - {pluginRef: prefix-cache-scorer, weight: 3}
      # Below the prefix's weight, so that a hot pod keeps the prompts that it has cached.
      - {pluginRef: heat-scorer, weight: 2}
      - {pluginRef: max-score-picker}
