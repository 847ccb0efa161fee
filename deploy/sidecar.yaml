# Needs Kubernetes 1.29 or later, and a secret with TRAINMON_TOKEN and TRAINMON_SLACK.
apiVersion: batch/v1
kind: Job
metadata:
  name: sft-7b
spec:
  template:
    spec:
      restartPolicy: Never
      # Or a Service named trainmon would set TRAINMON_PORT to a URL.
      enableServiceLinks: false
      # With one user and one process namespace, trainmon can tell a dead job from a hung one.
      shareProcessNamespace: true
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      terminationGracePeriodSeconds: 45
      initContainers:
        - name: trainmon
          image: registry.example.org/trainmon
          # A sidecar: it starts before the trainer, and ends after it.
          restartPolicy: Always
          args: [watch, /jobs/sft-7b]
          envFrom:
            - secretRef: {name: trainmon}
          livenessProbe:
            # Not /healthz, which also fails for a database or a channel that a restart cannot cure.
            httpGet: {path: /, port: 8765}
            initialDelaySeconds: 60
            timeoutSeconds: 8
          lifecycle:
            # Time for the last alert to go out.
            preStop:
              exec: {command: [sleep, "20"]}
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          volumeMounts:
            - {name: job, mountPath: /jobs/sft-7b, readOnly: true}
            - {name: state, mountPath: /state}
      containers:
        - name: trainer
          image: registry.example.org/trainer
          command: [bash, -o, pipefail, -c]
          args:
            - python -u train.py --output_dir /jobs/sft-7b/out 2>&1 | tee -a /jobs/sft-7b/train.log
          volumeMounts:
            - {name: job, mountPath: /jobs/sft-7b}
      volumes:
        - name: job
          persistentVolumeClaim: {claimName: sft-7b}
        - name: state
          emptyDir: {}
