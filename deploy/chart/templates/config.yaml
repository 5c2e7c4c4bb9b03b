# A Secret, since the database's URL may hold a password.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "preheat.name" . }}-config
data:
  preheat.toml: {{ include "preheat.config" . | b64enc }}
