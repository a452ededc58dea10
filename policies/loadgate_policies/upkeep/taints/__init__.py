"""The taint that makes an autoscaler see a hot node as full. It binds every scheduler."""
