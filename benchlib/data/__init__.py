"""From a dataset to a model: conversion, loading and learning."""
