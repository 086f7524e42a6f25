# Gives warmlane every GPU. The host needs the NVIDIA driver and the NVIDIA Container Toolkit.
services:
  warmlane:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility, video]
