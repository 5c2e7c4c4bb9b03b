# The config is a Secret, since the database URL may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "preheat.name" . }}-config
data:
  preheat.toml: {{ include "preheat.config" . | b64enc }}
