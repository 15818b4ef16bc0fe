! A module procedure.
module solver
contains
  subroutine relax(total)
    real, volatile :: total
    real :: now
    integer :: step
    do
      do step = 1, 200000
        total = total * 0.5 + step
      end do
      call cpu_time(now)
      if (now > 0.08) exit
    end do
  end subroutine
end module

program simulate
  use solver
  real, volatile :: total = 0
  call relax(total)
end program
