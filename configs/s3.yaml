# With the `s3` extra. Sources and the output may be s3:// URLs as well.
work: s3://my-bucket/curate-work
storage:   # on AWS itself, leave this out: the usual credentials apply
  endpoint_url: ${S3_URL}
  key: ${S3_KEY}
  secret: ${S3_SECRET}
