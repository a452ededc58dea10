"""The tests on real kubelets, and the emulated cluster that they use when no other is named."""
