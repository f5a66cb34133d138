#!/bin/sh
# The container's arguments come last, and so win. An empty MODEL_NAME serves a folder of models.
if [ -z "$MODEL_NAME" ]; then
    exec savedserve serve --model_repository="$MODEL_BASE_PATH" "$@"
fi
exec savedserve serve --model_name="$MODEL_NAME" --model_base_path="$MODEL_BASE_PATH/$MODEL_NAME" "$@"
