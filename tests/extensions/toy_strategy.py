import numpy as np

from bregdask._kernels.dense import all_rdists
from bregdask._kernels.topk import TopK
from bregdask._neighbors.costs import Cost
from bregdask._neighbors.found import Found
from bregdask._neighbors.strategy import Strategy

SEARCHED = []


class Sorting(Strategy):
    """The whole matrix is sorted, for rows that have no ties."""

    def cost(self, budget):
        return Cost(100 * self.search.shape[0] * self.search.asked)

    def nearest(self):
        search, queries = self.search, self.search.queries or self.search.reference
        vectors = (search.measure.vectors(side.rows.load()) for side in (queries, search.reference))
        rdists = all_rdists(search.measure.metric, *vectors)
        rdists[queries.groups[:, None] == search.reference.groups] = np.inf
        order = rdists.argsort(axis=1)[:, : search.k].astype(np.int32)
        alike = search.reference.labels[order[:, 0]] == queries.labels
        SEARCHED.append(len(queries))
        ties = np.ones(len(order), np.int32)
        return Found.of(TopK(np.take_along_axis(rdists, order, 1), order, ties, ties * alike))
