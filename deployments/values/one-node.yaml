# Add this to any other values to try gpufrac on the nodes that you label:
#   kubectl label node NODE gpufrac/enabled=true
nodeSelector:
  gpufrac/enabled: "true"
