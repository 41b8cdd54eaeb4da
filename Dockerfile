# Any image with Python 3.11+, venv and a shell.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml hatch_build.py constraints.txt README.md ./
COPY condctl condctl
RUN rm -r condctl/sandbox \
 && python3 -m venv /opt/condctl \
 && /opt/condctl/bin/pip install --no-cache-dir --constraint constraints.txt . \
 && /opt/condctl/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/condctl /opt/condctl
# With a read-only root, anything not compiled now is compiled again at every start. That includes
# the standard library, whose bytecode the official images leave out.
RUN python3 -m compileall -q -x '/(tests?|lib2to3|idlelib|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && /opt/condctl/bin/python -m compileall -q /opt/condctl/lib
# The client library's docstrings take over 10 MiB of memory. So it is compiled without them, under
# the names that a plain interpreter looks for, as -OO would also drop the help of the commands.
RUN cd /opt/condctl/lib/python3*/site-packages/kubernetes_asyncio \
 && /opt/condctl/bin/python -m compileall -q -o 2 --invalidation-mode unchecked-hash . \
 && for file in $(find . -name '*.opt-2.pyc'); do mv "$file" "${file%.opt-2.pyc}.pyc"; done
ENV PATH=/opt/condctl/bin:/usr/local/bin:/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 9753
ENTRYPOINT ["/opt/condctl/bin/condctl"]
CMD ["run"]
