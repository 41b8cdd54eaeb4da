"""The demo's tour, and a real local control plane in which only the kubelet is simulated."""
