"""A real local control plane, for the demo and the tests. Only the kubelet is simulated."""
