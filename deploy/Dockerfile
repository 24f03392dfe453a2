# One image for the coordinator, the agents and the simulator.
#
# From source, at the top of the repository:
#   docker build -f deploy/Dockerfile -t tokenswarm:0.2.0 .
# From a folder that holds a static `tokenswarm` and a `ca-certificates.crt`:
#   docker build -f deploy/Dockerfile -t tokenswarm:0.2.0 --build-arg BINARY=ready FOLDER
ARG BINARY=source

FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .
RUN mkdir /out && cp "$(deploy/static-binary --profile dist)" /etc/ssl/certs/ca-certificates.crt /out/

FROM scratch AS ready
COPY tokenswarm ca-certificates.crt /out/

FROM ${BINARY} AS chosen

FROM scratch
COPY --from=chosen /out/tokenswarm /tokenswarm
COPY --from=chosen /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
USER 65532:65532
ENTRYPOINT ["/tokenswarm"]
