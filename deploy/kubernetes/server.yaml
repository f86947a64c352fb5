apiVersion: v1
kind: Service
metadata:
  name: shiftboss
  namespace: shiftboss
spec:
  selector:
    app.kubernetes.io/name: shiftboss
  ports:
    - name: tls
      port: 7422
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shiftboss
  namespace: shiftboss
spec:
  replicas: 1 # Its databases are SQLite files.
  serviceName: shiftboss
  selector:
    matchLabels:
      app.kubernetes.io/name: shiftboss
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shiftboss
    spec:
      serviceAccountName: shiftboss
      enableServiceLinks: false # They would add variables that begin with SHIFTBOSS_.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # Otherwise each start makes the keys group-readable.
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: shiftboss-server
          # The home is a folder on the volume, since the server must own it.
          args:
            - sh
            - -ec
            - |
              mkdir -p "$SHIFTBOSS_HOME"
              ln -sf /etc/shiftboss/config.toml "$SHIFTBOSS_HOME"
              exec shiftboss serve server --port 7420 --listen 0.0.0.0:7422
          env:
            - name: SHIFTBOSS_HOME
              value: /data/shiftboss
          ports:
            - name: tls
              containerPort: 7422
          startupProbe:
            exec: &health
              command: [/opt/shiftboss/bin/python, /usr/src/shiftboss/deploy/health.py]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300 # An upgrade may have a large database to migrate.
          readinessProbe:
            exec: *health
            periodSeconds: 20
            timeoutSeconds: 10
          livenessProbe:
            exec: *health
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: config
              mountPath: /etc/shiftboss
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: shiftboss
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
