# The scaler's image. It is for the CPU or for CUDA, depending on how PROGRAMS was built.
# CUDA's libraries come with libtorch, and the node supplies the driver.
ARG BASE=debian:bookworm-slim
ARG PROGRAMS=preheat-programs
FROM ${PROGRAMS} AS programs

FROM ${BASE}
RUN mkdir -p /var/lib/preheat && chown 65532:65532 /var/lib/preheat
COPY --from=programs /libtorch /opt/libtorch
COPY --from=programs /ca-certificates.crt /etc/ssl/certs/
COPY --from=programs /bin /usr/local/bin
ENV LD_LIBRARY_PATH=/opt/libtorch/torch/lib:/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/preheat"]
CMD ["scaler", "--config", "/etc/preheat/preheat.toml"]
