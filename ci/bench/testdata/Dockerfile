# What a user would write for sandbox and seat. The benchmark supplies base and the build context.
# That base is imgtool's own, so here too packages come without manuals and translations.
FROM base AS common
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
 && apt-get install -y --no-install-recommends bash ca-certificates curl git git-lfs openssh-client passwd \
 && for name in git git-shell scalar; do ln -f /usr/bin/$name /usr/lib/git-core/$name; done \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && find / -xdev -perm /6000 -exec chmod ug-s {} +
RUN useradd --uid 1000 --user-group --create-home --shell /bin/bash agent \
 && install -d -o agent -g agent /sandbox/workspaces
COPY gate/ /
ENV PATH=/opt/deny-gate/bin:$PATH LANG=C.UTF-8 XDG_CACHE_HOME=/sandbox/workspaces/.cache
WORKDIR /sandbox/workspaces
ENTRYPOINT ["/opt/deny-gate/bin/sandbox-egress-init"]
CMD ["bash"]

FROM common AS sandbox
COPY toolgap.sh /etc/profile.d/toolgap.sh
RUN echo '. /etc/profile.d/toolgap.sh' >>/etc/bash.bashrc
ENV BASH_ENV=/etc/profile.d/toolgap.sh
USER 1000:1000

FROM common AS seat
RUN apt-get update \
 && apt-get install -y --no-install-recommends less procps tmux \
 && apt-get clean && rm -rf /var/lib/apt/lists/* \
 && find / -xdev -perm /6000 -exec chmod ug-s {} +
USER 1000:1000

# Only makes BuildKit fetch and unpack the base before the clock starts.
FROM base AS fetched
RUN true
