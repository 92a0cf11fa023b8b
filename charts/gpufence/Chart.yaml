apiVersion: v2
name: gpufence
description: Restarts a training job in seconds when its GPU host dies, and keeps the old copy from writing.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
