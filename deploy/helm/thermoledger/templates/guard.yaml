{{- if .Values.guard.enabled }}
{{- $name := include "thermoledger.name" . }}
{{- $self := list . "guard" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "thermoledger.metadata" $self | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  {{- include "thermoledger.metadata" $self | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "thermoledger.labels" $self | nindent 4 }}
  ports:
    - {name: http, port: 9471, targetPort: http}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "thermoledger.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "thermoledger.labels" $self | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "thermoledger.labels" $self | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum .Values.settings | quote }}
        {{- if .Values.guard.nri }}
        nvidia.cdi.k8s.io/container.guard: management.nvidia.com/gpu=all
        {{- end }}
        {{- range $key, $value := .Values.guard.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "thermoledger.pod" $self | nindent 6 }}
      {{- if and .Values.guard.runtimeClassName (not .Values.guard.nri) }}
      runtimeClassName: {{ quote .Values.guard.runtimeClassName }}
      {{- end }}
      priorityClassName: {{ quote .Values.guard.priorityClassName }}
      containers:
        - name: guard
          args: {{ concat (list "guard" "--listen=0.0.0.0:9471" (print "--ledger=http://" $name "-server:9470")) .Values.guard.args | toJson }}
          {{- include "thermoledger.container" $self | nindent 10 }}
            - name: THERMOLEDGER_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # It sees every GPU without being allotted one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: http, containerPort: 9471}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: settings, mountPath: /etc/thermoledger}
            - {name: state, mountPath: /var/lib/thermoledger}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}-settings}}
        - {name: scratch, emptyDir: {}}
        - name: state
          hostPath: {path: {{ quote .Values.guard.stateDir }}, type: DirectoryOrCreate}
{{- end }}
