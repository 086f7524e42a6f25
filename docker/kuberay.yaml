# A cluster for the KubeRay operator: the daemon beside Ray's head, and two nodes with a GPU each.
# It needs a Secret named warmlane with the keys `token` and `ray-token`, and an image that was built
# with EXTRAS=ray: docs/cluster.md has the commands.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: warmlane
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: warmlane
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # No transcoding beside the controller.
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      metadata:
        labels:
          app.kubernetes.io/component: warmlane-controller
      spec:
        # The daemon finds its node by Ray's processes, and talks to it over a socket in /tmp/ray.
        shareProcessNamespace: true
        # Otherwise the Service below would set WARMLANE_PORT to tcp://ADDRESS:8935.
        enableServiceLinks: false
        automountServiceAccountToken: false
        terminationGracePeriodSeconds: 45
        securityContext:
          runAsNonRoot: true
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
        containers:
          - name: ray-head  # KubeRay takes the first container for Ray's.
            image: &image warmlane:ray
            imagePullPolicy: IfNotPresent
            env:
              - &ray-auth {name: RAY_AUTH_MODE, value: token}
              - &ray-token
                name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: warmlane, key: ray-token}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {memory: 4Gi}
            # KubeRay's own probes need wget and Ray's dashboard, which the image leaves out.
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
            readinessProbe: {tcpSocket: {port: 6379}}
            lifecycle:
              preStop:
                exec: {command: [sleep, "30"]}  # Outlives the daemon's --shutdown-timeout-s.
            securityContext: &unprivileged
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
          - name: warmlane
            image: *image
            imagePullPolicy: IfNotPresent
            ports:
              - {name: http, containerPort: 8935}
            env:
              - *ray-auth
              - *ray-token
              - name: WARMLANE_TOKEN
                valueFrom:
                  secretKeyRef: {name: warmlane, key: token}
              - {name: WARMLANE_RAY, value: "127.0.0.1:6379"}
              - {name: WARMLANE_JOB_RETENTION_SIZE, value: 50GB}
              - {name: WARMLANE_LOG_FORMAT, value: json}
            resources:
              requests: {cpu: "4", memory: 8Gi}
            startupProbe:
              httpGet: {path: /healthz, port: http}
              periodSeconds: 2
              failureThreshold: 60
            # No probe of /readyz: nodes must be able to reach this pod before any device is ready.
            livenessProbe:
              httpGet: {path: /healthz, port: http}
              timeoutSeconds: 5
            securityContext: *unprivileged
            volumeMounts:
              - {name: ray, mountPath: /tmp/ray}
              - {name: state, mountPath: /var/lib/warmlane}
        volumes:
          - name: ray
            emptyDir: {}
          - name: state
            persistentVolumeClaim:
              claimName: warmlane
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams:
        node-manager-port: "6380"  # A fixed one, for the probes.
      template:
        spec:
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              imagePullPolicy: IfNotPresent
              env: [*ray-auth, *ray-token]
              resources:
                # KubeRay gives the node these as its cores and GPUs.
                limits: {cpu: "8", memory: 16Gi, nvidia.com/gpu: 1}
              livenessProbe: {tcpSocket: {port: 6380}, initialDelaySeconds: 60}
              readinessProbe: {tcpSocket: {port: 6380}}
              securityContext: *unprivileged
---
apiVersion: v1
kind: Service
metadata:
  name: warmlane
spec:
  selector:
    app.kubernetes.io/component: warmlane-controller
  ports:
    - {name: http, port: 8935, targetPort: http}
