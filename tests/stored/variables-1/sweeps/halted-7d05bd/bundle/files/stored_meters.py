UNIT = 10

class Meter:
    def __init__(self, count):
        self.count = count
    def read(self):
        return UNIT * self.count
