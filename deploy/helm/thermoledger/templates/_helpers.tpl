{{/* Short enough for a StatefulSet's revision label. */}}
{{- define "thermoledger.name" -}}
{{ contains "thermoledger" .Release.Name | ternary .Release.Name (print .Release.Name "-thermoledger") | trunc 44 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace. */}}
{{- define "thermoledger.clusterName" -}}
{{ .Release.Namespace }}-{{ include "thermoledger.name" . }}
{{- end }}

{{/* Not empty if the GPU Operator should evict the guard for a driver upgrade. */}}
{{- define "thermoledger.evictsGuard" -}}
{{- if eq (toString .Values.guard.evictForDriverUpgrade) "auto" -}}
{{- range (lookup "v1" "Node" "" "").items -}}
{{- if hasKey (.metadata.labels | default dict) "nvidia.com/gpu.deploy.client" }}yes{{ end -}}
{{- end -}}
{{- else if .Values.guard.evictForDriverUpgrade }}yes{{ end -}}
{{- end }}

{{/* The following take a list: the root context, then a component's name. */}}
{{- define "thermoledger.labels" -}}
app.kubernetes.io/name: thermoledger
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "thermoledger.metadata" -}}
name: {{ include "thermoledger.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "thermoledger.labels" . | nindent 2 }}
{{- end }}

{{- define "thermoledger.podMetadata" -}}
labels:
  {{- include "thermoledger.labels" . | nindent 2 }}
annotations:
  checksum/settings: {{ include "thermoledger.settings" (first .) | sha256sum | quote }}
{{- end }}

{{- define "thermoledger.pod" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: {{ include "thermoledger.name" $root }}-{{ last . }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
{{- $selector := deepCopy $own.nodeSelector }}
{{- if and (eq (last .) "guard") (include "thermoledger.evictsGuard" $root) }}
{{- $_ := set $selector "nvidia.com/gpu.deploy.client" "true" }}
{{- end }}
nodeSelector: {{ toJson $selector }}
tolerations: {{ toJson $own.tolerations }}
{{- if ne (last .) "guard" }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}

{{/* It ends with `env`, so that the caller can add to that list. */}}
{{- define "thermoledger.container" -}}
{{- $root := first . -}}
{{- $own := get $root.Values (last .) -}}
{{- $image := $root.Values.image -}}
image: "{{ required "set image.repository to your build of deploy/Containerfile" $image.repository }}:{{ $image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson $own.resources }}
securityContext:
  readOnlyRootFilesystem: true
  {{- if eq (last .) "guard" }}
  runAsUser: 0  # the state directory is the node's
  runAsGroup: 0
  {{- end }}
  {{- if $own.privileged }}
  privileged: true
  {{- else }}
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  {{- end }}
env:
  - {name: THERMOLEDGER_CONFIG, value: /etc/thermoledger/settings.toml}
  - {name: THERMOLEDGER_STATE_DIR, value: /var/lib/thermoledger}
  - name: THERMOLEDGER_TOKEN
    valueFrom: {secretKeyRef: {name: {{ quote $root.Values.tokenSecret }}, key: token}}
  - name: THERMOLEDGER_READ_TOKEN
    valueFrom: {secretKeyRef: {name: {{ quote $root.Values.tokenSecret }}, key: read-token}}
  {{- if $own.storeSecret }}
  - name: THERMOLEDGER_STORE
    valueFrom: {secretKeyRef: {name: {{ quote $own.storeSecret }}, key: url}}
  {{- end }}
  {{- range $own.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "thermoledger.settings" -}}
{{- $account := "/var/run/secrets/kubernetes.io/serviceaccount" -}}
[kubernetes]
url = "https://kubernetes.default.svc"
token_file = "{{ $account }}/token"
ca_file = "{{ $account }}/ca.crt"
{{- with .Values.marks }}
mark_nodes = {{ .enabled }}
dry_run = {{ .dryRun }}
max_share = {{ toJson .maxShare }}
debt_minutes = {{ toJson .debtMinutes }}
findings = {{ toJson .findings }}
hold_s = {{ toJson .holdSeconds }}
interval_s = {{ toJson .intervalSeconds }}
{{- end }}
{{- $guards := .Values.guard.enabled | ternary (list (dict "namespace" .Release.Namespace "name" (print (include "thermoledger.name" .) "-guard"))) list }}
{{- range $table, $services := dict "exporters" .Values.exporters "backends" .Values.router.backends "guards" $guards }}
{{- range $services }}

[[kubernetes.{{ $table }}]]
{{- range $key, $value := . }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{ .Values.settings }}
{{- end }}
