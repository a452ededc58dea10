apiVersion: v2
name: loadgate
description: Load-aware scheduling for the stock kube-scheduler
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, prometheus, load-aware]
