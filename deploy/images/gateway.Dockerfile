# The gateway and the placer, without libtorch.
ARG BASE=debian:bookworm-slim
ARG PROGRAMS=preheat-programs
FROM ${PROGRAMS} AS programs

FROM ${BASE}
RUN mkdir -p /var/lib/preheat && chown 65532:65532 /var/lib/preheat
COPY --from=programs /ca-certificates.crt /etc/ssl/certs/
COPY --from=programs /bin/preheat /bin/preheat-agent /usr/local/bin/
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/preheat"]
CMD ["gateway", "--config", "/etc/preheat/preheat.toml"]
