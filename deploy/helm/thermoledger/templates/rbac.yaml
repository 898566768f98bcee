{{- $name := include "thermoledger.name" . }}
{{- $clusterName := include "thermoledger.clusterName" . }}
{{- $listed := .Values.exporters }}
{{- range .Values.gatewayNamespaces }}{{ $listed = append $listed (dict "namespace" .) }}{{ end }}
{{- $lists := dict "server" $listed }}
{{- if .Values.router.backends }}
{{- $guards := .Values.guard.enabled | ternary (list (dict "namespace" .Release.Namespace)) list }}
{{- $_ := set $lists "router" (concat .Values.router.backends .Values.exporters $guards) }}
{{- end }}
{{- range $component, $services := $lists }}
{{- $namespaces := dict }}
{{- range $services }}{{ $_ := set $namespaces .namespace true }}{{ end }}
{{- range $namespace, $_ := $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $clusterName }}-{{ $component }}, namespace: {{ quote $namespace }}}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $clusterName }}-{{ $component }}, namespace: {{ quote $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $clusterName }}-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
{{- if .Values.marks.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $clusterName }}}
rules:
  {{- if .Values.marks.dryRun }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- else }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, get, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $clusterName }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-server, namespace: {{ quote .Release.Namespace }}}
{{- end }}
