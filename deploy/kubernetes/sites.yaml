# The pods of a Job share one template, so each mounts only the subfolder of its own index.
apiVersion: batch/v1
kind: Job
metadata:
  name: wzfl-sites
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 20
  template:
    metadata:
      labels: { app.kubernetes.io/name: wzfl-site }
    spec:
      # The demo's data. For your own, drop this and make `shards` a volume with a folder a site.
      initContainers:
        - name: shards
          image: wzfl
          command: [python, /opt/demo/shards.py]
          args: [/shards/site-0, /shards/site-1, /shards/site-2, /shards/site-3]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: shards, mountPath: /shards }
      containers:
        - name: wzfl
          image: wzfl
          args:
            - wzfl
            - client
            - --server=wzfl-server:7700
            - --credentials=/credentials
            - --data=/data/digits.csv
            - --eval-fraction=0.2
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - { name: WZFL_LOG_FORMAT, value: json }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
          volumeMounts:
            - name: credentials
              mountPath: /credentials
              subPathExpr: site-$(INDEX)
              readOnly: true
            - name: shards
              mountPath: /data
              subPathExpr: site-$(INDEX)
              readOnly: true
      volumes:
        - { name: shards, emptyDir: {} }
        - name: credentials
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: wzfl-site-0
                  items:
                    - { key: credentials.json, path: site-0/credentials.json }
                    - { key: key.pem, path: site-0/key.pem }
                    - { key: certificate.pem, path: site-0/certificate.pem }
                    - { key: ca.pem, path: site-0/ca.pem }
              - secret:
                  name: wzfl-site-1
                  items:
                    - { key: credentials.json, path: site-1/credentials.json }
                    - { key: key.pem, path: site-1/key.pem }
                    - { key: certificate.pem, path: site-1/certificate.pem }
                    - { key: ca.pem, path: site-1/ca.pem }
              - secret:
                  name: wzfl-site-2
                  items:
                    - { key: credentials.json, path: site-2/credentials.json }
                    - { key: key.pem, path: site-2/key.pem }
                    - { key: certificate.pem, path: site-2/certificate.pem }
                    - { key: ca.pem, path: site-2/ca.pem }
              - secret:
                  name: wzfl-site-3
                  items:
                    - { key: credentials.json, path: site-3/credentials.json }
                    - { key: key.pem, path: site-3/key.pem }
                    - { key: certificate.pem, path: site-3/certificate.pem }
                    - { key: ca.pem, path: site-3/ca.pem }
