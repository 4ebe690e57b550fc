"""The intermediate representation: cyclic dataflow graphs over packed ragged sequences. Private."""
