"""What the kinds that run replicas of a pod template share."""
