apiVersion: v2
name: seckill
description: A flash-sale backend that never oversells and never loses a win
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
