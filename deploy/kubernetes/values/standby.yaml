# Two vLLM servers with one copy of the weights. The standby sleeps until the active one fails.
pod:
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: models, readOnly: true}}
    - {name: home, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory}}
sidecar:
  strategy: {type: Recreate}
  application: &engine
    name: active
    image: vllm/vllm-openai:v0.26.0
    command:
      - vllm
      - serve
      - /data/model
      - --load-format=resident
      - --kv-cache-memory-bytes=20G # The GPU must hold the weights and two of these.
    args: [--port=8001]
    env:
      - {name: PYTHONPATH, value: /opt/resident/python}
      - {name: HOME, value: /home/engine}
      - {name: USER, value: engine}
    volumeMounts:
      - {name: data, mountPath: /data, readOnly: true}
      - {name: home, mountPath: /home/engine}
      - {name: shm, mountPath: /dev/shm}
    securityContext: {runAsUser: 1000}
  containers:
    - <<: *engine
      name: standby
      args: [--port=8002, '--model-loader-extra-config={"sleep_after": 10}']
    - name: proxy # Clients use its port. It turns to the standby while the active one is down.
      image: nginxinc/nginx-unprivileged:1.28
      ports: [{name: http, containerPort: 8000}]
      command:
        - sh
        - -c
        - |
          cat >/tmp/nginx.conf <<END
          pid /tmp/nginx.pid;
          events {}
          http {
            upstream engines {
              server 127.0.0.1:8001 max_fails=0;
              server 127.0.0.1:8002 max_fails=0 backup;
            }
            server {
              listen 8000;
              client_max_body_size 0;
              client_body_temp_path /tmp/body;
              proxy_temp_path /tmp/proxy;
              fastcgi_temp_path /tmp/fastcgi;
              uwsgi_temp_path /tmp/uwsgi;
              scgi_temp_path /tmp/scgi;
              location / {
                proxy_pass http://engines;
                proxy_next_upstream error timeout http_500 non_idempotent;
                proxy_buffering off;
                proxy_read_timeout 1h;
              }
            }
          }
          END
          exec nginx -c /tmp/nginx.conf -g 'daemon off;'
      securityContext: {runAsUser: 101}
