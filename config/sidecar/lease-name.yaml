# This pins the Lease's name, so that the old and the new pod of an upgrade share one election even
# if their configs differ. It follows the Role's name, which a namePrefix makes each operator's own.
apiVersion: v1
kind: ConfigMap
metadata:
  name: condctl-lease
data:
  CONDCTL_LEADER_ELECT_RESOURCE_NAME: condctl
  # This becomes the name of the operator's Deployment.
  CONDCTL_OPERATOR: operator
