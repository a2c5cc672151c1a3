# A Ray cluster for the shards and fog nodes, and the gateway with its own volume.
# It needs the KubeRay operator, the image of deploy/Dockerfile, and one secret:
#   kubectl create secret generic ndcmh --from-file=tls.crt --from-file=tls.key --from-file=ca.crt \
#     --from-file=read-token --from-file=write-token --from-file=ray-token
# The certificate must name ndcmh-cloud and ndcmh-fog.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ndcmh-head # Ray's list of actors, so that they carry on when the head's pod is replaced
spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 1Gi } } }
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ndcmh
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # keeps shards off the head
      system-config: >-
        '{"health_check_period_ms": 1000, "health_check_timeout_ms": 2000,
        "health_check_failure_threshold": 3}'
    template:
      spec:
        securityContext: { fsGroup: 1000 }
        containers:
          - name: ray
            image: ndcmh:local
            env:
              - &auth-mode { name: RAY_AUTH_MODE, value: token }
              - &auth-token
                name: RAY_AUTH_TOKEN
                valueFrom: { secretKeyRef: { name: ndcmh, key: ray-token } }
              - &patience { name: RAY_gcs_rpc_server_reconnect_timeout_s, value: "600" }
              - { name: RAY_gcs_storage, value: rocksdb }
              - { name: RAY_gcs_storage_path, value: /data }
            resources:
              limits: { cpu: "1", memory: 2Gi }
            volumeMounts:
              - { name: data, mountPath: /data }
        volumes:
          - { name: data, persistentVolumeClaim: { claimName: ndcmh-head } }
  workerGroupSpecs:
    - groupName: workers
      replicas: 3
      minReplicas: 3
      maxReplicas: 3
      rayStartParams:
        resources: '"{\"fog\": 1}"'
      template:
        metadata:
          labels: { app: ndcmh-worker }
        spec:
          topologySpreadConstraints:
            - maxSkew: 1
              topologyKey: kubernetes.io/hostname
              whenUnsatisfiable: ScheduleAnyway
              labelSelector: { matchLabels: { app: ndcmh-worker } }
          containers:
            - name: ray
              image: ndcmh:local
              env: [*auth-mode, *auth-token, *patience]
              resources:
                limits: { cpu: "4", memory: 8Gi }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ndcmh-cloud
spec:
  serviceName: ndcmh-cloud
  replicas: 1 # the gateway is the single writer
  selector: { matchLabels: { app: ndcmh-cloud } }
  template:
    metadata:
      labels: { app: ndcmh-cloud }
    spec:
      terminationGracePeriodSeconds: 15
      securityContext: { fsGroup: 1000 }
      containers:
        # A process can join Ray only through a node on its own machine. This one offers no CPU.
        - name: gateway
          image: ndcmh:local
          command: [bash, -c]
          args:
            - >-
              ray start --address ndcmh-head-svc:6379 --num-cpus 0 &&
              exec ndcmh serve --data-dir /data/store --listen 0.0.0.0:50051 --metrics 0.0.0.0:9090
              --ray-address ndcmh-head-svc:6379 --shards 3 --replicas 2
              --tls-cert /secrets/tls.crt --tls-key /secrets/tls.key
              --read-token-file /secrets/read-token --write-token-file /secrets/write-token
          env:
            - { name: RAY_AUTH_MODE, value: token }
            - name: RAY_AUTH_TOKEN
              valueFrom: { secretKeyRef: { name: ndcmh, key: ray-token } }
            - { name: RAY_gcs_rpc_server_reconnect_timeout_s, value: "600" }
          readinessProbe: { tcpSocket: { port: 50051 } }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - { name: secrets, secret: { secretName: ndcmh, defaultMode: 0440 } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 50Gi } } }
---
apiVersion: v1
kind: Service
metadata:
  name: ndcmh-cloud
spec:
  selector: { app: ndcmh-cloud }
  ports:
    - { name: grpc, port: 50051 }
    - { name: metrics, port: 9090 }
---
# Resolves to every worker. Fog node i listens on port 50061 + i of one of them, so give edge
# clients ndcmh-fog:50061,ndcmh-fog:50062,ndcmh-fog:50063. Start the fleet in the gateway's pod:
#   ndcmh fog --ray-address auto --nodes 3 --resource fog=1 --listen 0.0.0.0:50061 \
#     --cloud ndcmh-cloud:50051 --ca /secrets/ca.crt --token-file /secrets/read-token \
#     --tls-cert /secrets/tls.crt --tls-key /secrets/tls.key \
#     --read-token-file /secrets/read-token --write-token-file /secrets/write-token
apiVersion: v1
kind: Service
metadata:
  name: ndcmh-fog
spec:
  clusterIP: None
  selector: { app: ndcmh-worker }
