# `tfgraft serve`, with the ports, folders and variables of TensorFlow Serving's image. After `./run wheel`:
#   docker build -t tfgraft-serve -f packaging/server/Dockerfile dist
#   docker run -p 127.0.0.1:8501:8501 -v /path/to/versions:/models/model tfgraft-serve
FROM python:3.12-slim

# Give --build-arg TENSORFLOW= for an image without TensorFlow, which serves only models that are wholly native.
ARG TENSORFLOW=tensorflow-cpu
RUN --mount=target=/wheels pip install --no-cache-dir /wheels/tfgraft-*.whl $TENSORFLOW

USER nobody
ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
# With `exec`, SIGTERM reaches the server. The flags of `docker run` come last, and so override these.
ENTRYPOINT ["sh", "-c", "exec tfgraft serve --host=0.0.0.0 --port=8500 --rest_api_port=8501 --model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "sh"]
