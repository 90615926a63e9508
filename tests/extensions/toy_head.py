from bregdask._model.heads import Head


class Gap(Head):
    """A neighbour weighs how much nearer it is than neighbour k + 2."""

    @property
    def depth(self):
        return self.k + 2

    def weigh(self, neighbors):
        return neighbors.distance[:, [self.k + 1]] - neighbors.distance[:, : self.k]
