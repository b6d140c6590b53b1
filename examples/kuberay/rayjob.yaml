# Untried: this has never run on a Kubernetes cluster. It has only been checked against the schema of KubeRay 1.7.0.
#
# It starts a Ray cluster, runs a suite on it, and removes the cluster. The results stay on a volume.
#
#   1. Build the Dockerfile beside this file, push the image, and name it below.
#   2. kubectl create secret generic proctor-keys --from-env-file=keys.env    # OPENAI_API_KEY=...
#   3. kubectl apply -f examples/kuberay/rayjob.yaml
#   4. kubectl logs --follow job/proctor
#
# To go on with a run that was cut off, delete the RayJob alone, and apply this again with the entrypoint
#   proctor resume /results/my-run
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: proctor-results
spec:
  # Only the head writes results. Choose a block volume: a pod with its own user namespace cannot mount NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: proctor
spec:
  # This runs on the head. In place of `starter`, name a suite in the image, on the volume, or in git.
  # Tasks that need a container image cannot run here, as the pods have no Docker.
  entrypoint: >-
    proctor run starter --model openai/gpt-5.6-luna --tools bash --sandbox bubblewrap
    --executor ray --ray-address auto --jobs 16 --max-cost 5 --out /results/my-run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams:
        # No trial then runs beside the results and the keys' secret.
        num-cpus: "0"
      template:
        spec:
          # The head starts sandboxes too, to check the tasks before any money is spent.
          hostUsers: false
          automountServiceAccountToken: false
          securityContext:
            fsGroup: 1000
          containers:
            - name: head
              image: &image registry.example.com/proctor:1
              # Bubblewrap makes namespaces and mounts a new /proc, which a pod's usual profiles and masks forbid.
              # These settings need `hostUsers: false`, Kubernetes 1.33, nodes that allow user namespaces, and a
              # Kubernetes namespace whose Pod Security level is `privileged`. The pod itself gets no privilege.
              securityContext: &for-bubblewrap
                runAsUser: 1000
                runAsGroup: 1000
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
                procMount: Unmasked
                seccompProfile:
                  type: Unconfined
                appArmorProfile:
                  type: Unconfined
              # Workers get their keys from the head, for each attempt. Ray takes jobs from whoever can reach the
              # head, so close its ports to other pods with a NetworkPolicy.
              envFrom:
                - secretRef:
                    name: proctor-keys
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: results
              persistentVolumeClaim:
                claimName: proctor-results
            - name: scratch
              emptyDir: {}
    workerGroupSpecs:
      # An attempt reserves one CPU unless its task asks for more, so these hold the 16 jobs.
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            hostUsers: false
            automountServiceAccountToken: false
            containers:
              - name: worker
                # Every node must have the same source of Proctor.
                image: *image
                securityContext: *for-bubblewrap
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
                # Workspaces lie here.
                volumeMounts:
                  - {name: scratch, mountPath: /tmp}
            volumes:
              - name: scratch
                emptyDir: {}
