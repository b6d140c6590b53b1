FROM python:3.12
WORKDIR /repo
COPY project .
RUN git init -q && git add -A && git -c user.name=Example -c user.email=example@localhost commit -qm "Add chunks"
