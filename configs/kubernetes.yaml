# A Dask cluster in Kubernetes, such as the Dask operator's, whose pods run the image from our Dockerfile.
# Start GPU workers with `--resources GPU=1 --nthreads 1`. The pods share only the object store.
work: s3://my-bucket/curate-work
cluster:
  address: tls://dask-scheduler.curate.svc:8786
  tls: {ca: /etc/dask-tls/ca.crt, cert: /etc/dask-tls/tls.crt, key: /etc/dask-tls/tls.key}
llm: {server: "http://vllm.curate.svc:8000/v1"}
