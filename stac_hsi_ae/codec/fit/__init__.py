"""The encoder's choices. They may change in any release, since the decoder never repeats them.

``sample`` turns a ``request`` into each band's bound, ``sizing`` and ``grid`` settle the network and its codes, and
``planner`` chooses the stages. A module named like one of the format's fits that part of the plan.

A constant that is called *tuned* is empirical. Run ``benchmarks.size`` to see what another value would do.
"""
