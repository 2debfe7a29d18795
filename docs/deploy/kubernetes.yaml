# Build the Dockerfile, push the image, and name it below. Then, with a cellkeep.ini that names a tenant:
#   kubectl create secret generic cellkeep --from-file=cellkeep.ini
#   kubectl apply -f kubernetes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cellkeep}
spec:
  serviceName: cellkeep
  selector:
    matchLabels: {app: cellkeep}
  template:
    metadata:
      labels: {app: cellkeep}
    spec:
      automountServiceAccountToken: false
      # Time to save every session.
      terminationGracePeriodSeconds: 120
      containers:
        - name: cellkeep
          image: registry.example.com/cellkeep:1
          # What the uid tier needs, all within the baseline Pod Security Standard.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETPCAP, SETUID]
          # Sessions have no cgroups of their own here, so keep memory_budget below this.
          resources:
            limits: {memory: 8Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
          volumeMounts:
            - {name: store, mountPath: /var/lib/cellkeep}
            - {name: config, mountPath: /etc/cellkeep.ini, subPath: cellkeep.ini}
      volumes:
        - name: config
          secret: {secretName: cellkeep, defaultMode: 0400}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata: {name: cellkeep}
spec:
  selector: {app: cellkeep}
  ports: [{port: 8080}]
