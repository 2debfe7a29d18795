# docs/hosts.md says how to build and run this image.

FROM debian:12-slim AS build
WORKDIR /src
COPY .ci .ci
RUN .ci/install build
COPY . .
RUN make -j"$(nproc)" BUILD=/build DESTDIR=/staged install

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 python3-venv tzdata libevent-core-2.1-7 libhttp-parser2.9 \
        libmd0 libmsgpackc2 libpq5 libseccomp2 libsqlite3-0 libxxhash0 libzstd1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /staged /
# For the settings "socket = /run/cellkeep/socket" and "user = cellkeep".
RUN mkdir /run/cellkeep && useradd --system cellkeep && cellkeep --version
VOLUME /var/lib/cellkeep
EXPOSE 8080
# A stock container can make neither namespaces nor cgroups, so both are given up here by name.
ENTRYPOINT ["cellkeep"]
CMD ["serve", "--config", "/etc/cellkeep.ini", "--store", "/var/lib/cellkeep", "--http", "0.0.0.0:8080", \
     "--isolation", "uid", "--allow-no-cgroups"]
