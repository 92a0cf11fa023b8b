# Three pods on three nodes test one volume together. gpufence need not be installed.
apiVersion: batch/v1
kind: Job
metadata:
  name: store-test
spec:
  # To use more nodes, change these two and --hosts.
  completions: 3
  parallelism: 3
  # Each pod runs once, and one that fails leaves the others to print their verdicts.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: store-test
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Add your job's nodeSelector and tolerations, so that these are the nodes on which it trains.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app.kubernetes.io/name: store-test}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532 # use your job's user and group
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: doctor
          image: registry.example.com/gpufence:0.2.0
          # For a bucket, name it here, and add your job's env and serviceAccountName.
          args: [doctor, --store=/checkpoints, --race, --hosts=3, --timeout=5m, --node-name=$(NODE_NAME)]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints} # ReadWriteMany
