#!/usr/bin/env bash
# Builds the Flex Template, or launches a job from it.
#
#   launch.sh build
#   launch.sh prepare config=gs://bucket/config.yaml out=gs://bucket/runs/first
#   launch.sh predict model=gs://bucket/runs/first rows='gs://bucket/new/*.csv' out=gs://bucket/scores.parquet
#
# WORKERS is the number of machines for the job, 4 unless it is set.
set -euo pipefail

: "${PROJECT:?name the Google Cloud project}" "${REGION:?name its region, such as us-central1}"
: "${IMAGE:?name the image to build and run}" "${STAGING:?name a gs:// folder for the template and temporary files}"
here=$(cd "$(dirname "$0")" && pwd)
template=$STAGING/genbags.json
command=${1:-}

case $command in
build)
    docker build --platform linux/amd64 -f "$here/../Dockerfile" --target dataflow -t "$IMAGE" "$here/../.."
    docker push "$IMAGE"
    gcloud dataflow flex-template build "$template" --project "$PROJECT" --image "$IMAGE" \
        --sdk-language PYTHON --metadata-file "$here/metadata.json"
    ;;
prepare | predict)
    shift
    # gcloud splits at commas unless it is given another separator, and a value may hold commas.
    parameters="^~^command=$command~sdk_container_image=$IMAGE~sdk_location=container"
    # A phase has few elements, each of much work, and Dataflow would not scale up for them.
    parameters+="~autoscaling_algorithm=NONE"
    for parameter; do parameters+="~$parameter"; done
    gcloud dataflow flex-template run "genbags-$command-$(date -u +%Y%m%d-%H%M%S)" \
        --project "$PROJECT" --region "$REGION" --template-file-gcs-location "$template" --num-workers "${WORKERS:-4}" \
        --temp-location "$STAGING/temp" --staging-location "$STAGING/staging" --parameters "$parameters"
    ;;
*)
    echo "Usage: $0 build | prepare NAME=VALUE... | predict NAME=VALUE..." >&2
    exit 2
    ;;
esac
