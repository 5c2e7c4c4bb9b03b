# Builds the programs once, for the other images to copy. `make images` runs all three files.
ARG RUST=rust:1.95-bookworm
FROM ${RUST} AS build
# DEVICE is cpu or cuda.
ARG DEVICE=cpu
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
WORKDIR /source
COPY . .
RUN make build DEVICE="$DEVICE" && scripts/stage.sh target/release "$(scripts/libtorch.sh "$DEVICE")" /staged

FROM scratch
COPY --from=build /staged /
