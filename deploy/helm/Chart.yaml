apiVersion: v2
name: tokenswarm
description: Measures an LLM inference server from a coordinator Job and a Job of agents
type: application
version: 0.2.0
appVersion: 0.2.0
# Pod failure policies are on by default from here.
kubeVersion: ">=1.26.0-0"
