#!/bin/sh
# Three sites train one classifier. Needs wzfl and scikit-learn; writes to the current folder.
set -eu
address=${1:-127.0.0.1:7700}

python "$(dirname "$0")/make_sites.py"

for file in north.csv south.csv west.parquet; do
    wzfl client --server "$address" --name "${file%.*}" --data $file --eval-fraction 0.2 \
        --patience 120 &
done
wzfl server --listen "$address" --clients 3 --model logistic --label diagnosis --out model
wait

wzfl predict model new-patients.csv > predictions.csv
