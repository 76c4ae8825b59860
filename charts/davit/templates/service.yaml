{{- include "davit.prepare" . -}}
apiVersion: v1
kind: Service
{{ include "davit.metadata" (dict "root" . "annotations" .Values.service.annotations) }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "davit.engineSelector" . | nindent 4 }}
    ray.io/node-type: head
  ports:
    {{- range (include "davit.engines" . | fromJson).all }}
    - name: {{ .portName }}
      port: {{ int .servicePort }}
      targetPort: {{ .portName }}
      appProtocol: http
    {{- end }}
