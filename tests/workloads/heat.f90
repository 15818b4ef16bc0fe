! An MPI and OpenMP stencil with planted faults, each measured in CPU time:
! `seed` is serial, `sweep` cannot be vectorized, and rank 0 has more of the vectorized `smooth`.
module kernels
  implicit none
  integer, parameter :: n = 128
  real(8) :: a(n, n), b(n, n)
contains
  subroutine seed()
    integer :: step
    do step = 1, 100
      call random_number(a)
    end do
  end subroutine

  subroutine smooth()
    integer :: j, step
    !$omp parallel do
    do j = 2, n - 1
      do step = 1, 1000
        b(:, j) = 0.5d0 * (b(:, j) + a(:, j - 1))
      end do
    end do
  end subroutine

  subroutine sweep()
    integer :: i, j, step
    !$omp parallel do
    do j = 1, n
      do step = 1, 200
        do i = 2, n
          a(i, j) = 0.5d0 * (a(i, j) + a(i - 1, j))
        end do
      end do
    end do
  end subroutine

  subroutine run(kernel, seconds)
    external :: kernel
    real :: seconds, start, now
    call cpu_time(start)
    do
      call kernel()
      call cpu_time(now)
      if (now > start + seconds) exit
    end do
  end subroutine
end module

program heat
  use mpi
  use kernels
  implicit none
  integer :: rank, status
  call mpi_init(status)
  call mpi_comm_rank(mpi_comm_world, rank, status)
  call run(seed, 0.15)
  call run(sweep, 0.15)
  call run(smooth, merge(0.4, 0.05, rank == 0))
  call mpi_barrier(mpi_comm_world, status)
  call mpi_finalize(status)
end program
