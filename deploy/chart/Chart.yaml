apiVersion: v2
name: preheat
description: Scale to zero, with instances warm just before they are needed
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
