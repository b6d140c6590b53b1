import settings


class Pool:
    def __init__(self, path):
        self.config = settings.load(path)
        self.busy = 0

    def load(self):
        return self.busy / self.config["workers"]

    def has_room(self):
        load = self.load()
        return load < self.config["max_load"]
