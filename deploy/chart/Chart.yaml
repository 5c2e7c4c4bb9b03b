apiVersion: v2
name: preheat
description: Scale to zero, with instances warm just before they are needed
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
