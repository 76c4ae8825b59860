# Lay this over another example: -f examples/one-gpu.yaml -f examples/production.yaml
replicas: 2
hfToken:
  secretName: hf-token
apiKey:
  secretName: api-key
cache:
  size: 1Ti
  storageClass: shared-files
ingress:
  enabled: true
  className: nginx
  host: llm.example.com
  tlsSecretName: llm-tls
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "600"
podDisruptionBudget:
  enabled: true
monitoring:
  podMonitor:
    enabled: true
  rules:
    enabled: true
  dashboard:
    enabled: true
