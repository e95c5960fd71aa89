/* Sums the ranks. With "abort" or "exit", rank 2 leaves the others waiting in the reduction. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, sum, neighbours;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    if (argc > 1 && rank == 2) {
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        return 9;
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d, %d here, sum %d\n", rank, size, neighbours, sum);
    MPI_Finalize();
    return 0;
}
